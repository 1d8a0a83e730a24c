# The core as it ships, built with the sanitizers in SANITIZE. `make sanitize` drives it.
cmake_minimum_required(VERSION 3.18)
project(npuserve_sanitized LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR})
add_compile_options(-O1 -g1 -fno-omit-frame-pointer -fsanitize=${SANITIZE} -fno-sanitize-recover=all)
# It cannot see the pool's one fence, which orders no data, only a check for sleeping threads.
add_compile_options(-Wno-tsan)
add_link_options(-fsanitize=${SANITIZE})

add_subdirectory(../.. core)

if(SANITIZE MATCHES address)
  target_sources(_core PRIVATE fenced_scratch.cpp)
  target_link_options(_core PRIVATE LINKER:--wrap=_ZN3npu7Scratch4takeEl)
endif()

find_package(Threads REQUIRED)
add_executable(stress_pool stress_pool.cpp ../../engine/csrc/thread_pool.cpp)
target_include_directories(stress_pool PRIVATE ../../engine/csrc)
target_compile_options(stress_pool PRIVATE -Wall -Wextra)
target_link_libraries(stress_pool PRIVATE Threads::Threads)
