# Compiles every kernel for one instruction set, and links it into `target`. Only these files get
# the set's flags, and device.cpp calls into them only on a CPU that has it. `registers`, `bytes`
# and `pairs` name a header in each of the folders of simd/.
function(add_isa target name lanes registers bytes pairs)
  if(ONLY_ISAS AND NOT name IN_LIST ONLY_ISAS)  # For builds that must be quick.
    return()
  endif()
  file(GLOB sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/kernels/*.cpp)
  add_library(${name} OBJECT ${sources})
  target_include_directories(${name} PRIVATE ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  target_compile_definitions(${name} PRIVATE NPU_ISA=${name} NPU_LANES=${lanes}
    NPU_REGISTERS="simd/registers/${registers}.h" NPU_BYTES="simd/bytes/${bytes}.h"
    NPU_PAIRS="simd/pairs/${pairs}.h")
  target_compile_options(${name} PRIVATE -Wall -Wextra -ffp-contract=off -fno-math-errno ${ARGN})
  target_link_libraries(${target} PRIVATE ${name})
endfunction()

function(add_kernels target)
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
    add_isa(${target} portable 4 neon floats widened)
    add_isa(${target} dotprod 4 neon dotprod widened -march=armv8.2-a+dotprod)
    add_isa(${target} i8mm 4 neon i8mm bfdot -march=armv8.2-a+dotprod+i8mm+bf16)
    return()
  endif()
  add_isa(${target} portable 4 portable floats widened)
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    set(narrow -mavx2 -mfma -mf16c)
    set(wide -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mprfchw)
    add_isa(${target} avx2 8 avx2 short_sums widened ${narrow})
    add_isa(${target} avxvnni 8 avx2 vnni widened ${narrow} -mavxvnni -mprfchw)
    add_isa(${target} avx512bw 16 avx512 short_sums widened ${wide})
    add_isa(${target} avx512vnni 16 avx512 vnni widened ${wide} -mavx512vnni)
    add_isa(${target} avx512 16 avx512 vnni avx512bf16 ${wide} -mavx512vnni -mavx512bf16)
    add_isa(${target} amx 16 avx512 vnni avx512bf16 ${wide} -mavx512vnni -mavx512bf16 -DNPU_AMX)
  endif()
endfunction()
