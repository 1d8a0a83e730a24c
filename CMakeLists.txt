cmake_minimum_required(VERSION 3.18)
project(npuserve LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
find_package(Threads REQUIRED)

file(GLOB core_sources CONFIGURE_DEPENDS engine/csrc/*.cpp)
file(GLOB kernel_sources CONFIGURE_DEPENDS engine/csrc/kernels/*.cpp)

nanobind_add_module(_core NOMINSIZE ${core_sources})
target_compile_options(_core PRIVATE -Wall -Wextra)
target_link_libraries(_core PRIVATE Threads::Threads)

# Compiles every kernel for one instruction set. Only these files get its flags, and device.cpp
# calls into them only on a CPU that has it.
function(add_isa name lanes)
  add_library(${name} OBJECT ${kernel_sources})
  target_include_directories(${name} PRIVATE engine/csrc)
  target_compile_definitions(${name} PRIVATE NPU_ISA=${name} NPU_LANES=${lanes})
  target_compile_options(${name} PRIVATE -Wall -Wextra -ffp-contract=off -fno-math-errno ${ARGN})
  target_link_libraries(_core PRIVATE ${name})
endfunction()

add_isa(portable 4)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_isa(avx2 8 -mavx2 -mfma -mf16c)
  set(avx512_flags -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mprfchw)
  add_isa(avx512bw 16 ${avx512_flags} -mno-avx512bf16)
  add_isa(avx512 16 ${avx512_flags} -mavx512vnni -mavx512bf16)
endif()

install(TARGETS _core LIBRARY DESTINATION npu_engine/device)
