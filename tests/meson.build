cmocka = dependency('cmocka')

subdir('sim')
subdir('inject')
subdir('gauge')
subdir('jobs')
subdir('tapes')
subdir('unit')
subdir('bench')
