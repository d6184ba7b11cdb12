project('utfcpp', 'cpp', version: '3.2.3', license: 'BSL-1.0')
utfcpp_dep = declare_dependency(include_directories: 'source')
