from mava_ext.systems.compilation import use_compilation_cache

# Compiling is most of the suite's time, and many tests compile the same programs.
use_compilation_cache()
