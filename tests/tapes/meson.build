executable('make_tapes', 'make_tapes.c', dependencies: [format, glib, jansson])
