# tests/fuzz/run.sh builds these with libFuzzer. In other builds seeded.c drives them.
with_libfuzzer = get_option('c_args').contains('-fsanitize=fuzzer-no-link')

foreach name, dependency : {'reader': [format, glib, xxhash], 'analysis': tools, 'import': tools}
  executable(
    name,
    [name + '.c', 'file.c'] + (with_libfuzzer ? [] : ['seeded.c']),
    link_args: with_libfuzzer ? ['-fsanitize=fuzzer'] : [],
    dependencies: dependency,
  )
endforeach
