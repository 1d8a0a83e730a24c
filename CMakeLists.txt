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

nanobind_add_module(_core NOMINSIZE ${core_sources})
target_compile_options(_core PRIVATE -Wall -Wextra)
target_link_libraries(_core PRIVATE Threads::Threads)

include(engine/csrc/kernels.cmake)
add_kernels(_core)

install(TARGETS _core LIBRARY DESTINATION npu_engine/device)
