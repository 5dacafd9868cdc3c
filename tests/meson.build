cmocka = dependency('cmocka')

subdir('sim')
subdir('inject')
subdir('jobs')
subdir('unit')
subdir('bench')
