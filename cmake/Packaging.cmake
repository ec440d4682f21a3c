include(CMakePackageConfigHelpers)

# One shared library, so that its users need only the headers of Protobuf and Abseil.
add_library(qlinear_shared_client SHARED
  $<TARGET_OBJECTS:qlinear_client> $<TARGET_OBJECTS:qlinear_stubs> $<TARGET_OBJECTS:qlinear_proto>)
set_target_properties(qlinear_shared_client PROPERTIES OUTPUT_NAME qlinear EXPORT_NAME client
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
target_compile_features(qlinear_shared_client PUBLIC cxx_std_20)
target_link_libraries(qlinear_shared_client PRIVATE qlinear_client)

install(TARGETS qlinear_shared_client EXPORT qlinearTargets DESTINATION lib INCLUDES DESTINATION include)
install(EXPORT qlinearTargets NAMESPACE qlinear:: DESTINATION lib/cmake/qlinear)
# A project that asks for an earlier release still builds.
write_basic_package_version_file(qlinearConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/qlinearConfig.cmake ${PROJECT_BINARY_DIR}/qlinearConfigVersion.cmake
  DESTINATION lib/cmake/qlinear)
install(DIRECTORY client/include/qlinear ${PROJECT_BINARY_DIR}/generated/qlinear
  DESTINATION include FILES_MATCHING PATTERN *.h)
install(DIRECTORY proto/qlinear DESTINATION share/qlinear/proto)
install(FILES LICENSE README.md CHANGELOG.md DESTINATION share/doc/qlinear)
install(DIRECTORY docs DESTINATION share/doc/qlinear)

set(programs qlinear)
if(QLINEAR_SERVER)
  list(APPEND programs qlinear-server)
endif()
install(TARGETS ${programs} DESTINATION bin)
if(NOT QLINEAR_TOOLCHAIN)
  return()
endif()

# No system has the pinned libraries, so they go along.
list(TRANSFORM programs PREPEND bin/)
carry_libraries(lib/qlinear FOR ${programs} lib/libqlinear.so.${PROJECT_VERSION})
install(DIRECTORY ${QLINEAR_TOOLCHAIN}/include/absl ${QLINEAR_TOOLCHAIN}/include/google
  DESTINATION lib/qlinear/include)
install(FILES ${QLINEAR_TOOLCHAIN}/include/utf8_validity.h ${QLINEAR_TOOLCHAIN}/include/utf8_range.h
  DESTINATION lib/qlinear/include)

set(CPACK_GENERATOR TGZ DEB)
set(CPACK_PACKAGE_CONTACT "The qlinear developers")
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/dist)
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_ARCHITECTURE amd64)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "libc6 (>= 2.28), libgcc-s1 | libgcc1")
include(CPack)
