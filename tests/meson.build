gtest = dependency('gtest', include_type: 'system', fallback: ['gtest', 'gtest_dep'])
gmock = dependency('gmock', include_type: 'system', fallback: ['gtest', 'gmock_dep'])

subdir('unit')
subdir('simulation')
subdir('fuzz')
subdir('bench')
subdir('relay')
subdir('system')
