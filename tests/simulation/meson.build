simulate = executable('simulate', 'simulate.cpp', dependencies: client)
test('simulation', simulate, suite: 'unit', timeout: 300)
