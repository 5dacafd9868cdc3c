# 'NAME': [dependencies] builds NAME.c.
benchmarks = {
}

foreach name, dependencies : benchmarks
  executable(name, name + '.c', include_directories: root_include, dependencies: dependencies)
endforeach
