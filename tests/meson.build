cmocka = dependency('cmocka')

subdir('sim')
subdir('inject')
subdir('gauge')
subdir('jobs')
subdir('unit')
subdir('bench')
