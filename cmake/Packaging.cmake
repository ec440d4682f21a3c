include(CMakePackageConfigHelpers)

# One shared library, so that its users need only the headers of Protobuf and Abseil.
add_library(qlinear_shared_client SHARED
  $<TARGET_OBJECTS:qlinear_client> $<TARGET_OBJECTS:qlinear_stubs> $<TARGET_OBJECTS:qlinear_proto>)
set_target_properties(qlinear_shared_client PROPERTIES OUTPUT_NAME qlinear EXPORT_NAME client
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
target_compile_features(qlinear_shared_client PUBLIC cxx_std_20)
target_link_libraries(qlinear_shared_client
  PUBLIC absl::statusor protobuf::libprotobuf PRIVATE qlinear_client)

install(TARGETS qlinear_shared_client EXPORT qlinearTargets DESTINATION lib INCLUDES DESTINATION include)
install(EXPORT qlinearTargets NAMESPACE qlinear:: DESTINATION lib/cmake/qlinear)
write_basic_package_version_file(qlinearConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/qlinearConfig.cmake cmake/Protobuf.cmake
  ${PROJECT_BINARY_DIR}/qlinearConfigVersion.cmake DESTINATION lib/cmake/qlinear)
install(DIRECTORY client/include/qlinear ${PROJECT_BINARY_DIR}/generated/qlinear
  DESTINATION include FILES_MATCHING PATTERN *.h)
install(DIRECTORY proto/qlinear DESTINATION share/qlinear/proto)
install(FILES LICENSE README.md CHANGELOG.md DESTINATION share/doc/qlinear)
install(DIRECTORY docs DESTINATION share/doc/qlinear)

set(programs qlinear)
if(QLINEAR_SERVER)
  list(APPEND programs qlinear-server)
endif()
foreach(program ${programs})
  # Unlike DT_RUNPATH, DT_RPATH also holds for the libraries' own dependencies.
  target_link_options(${program} PRIVATE LINKER:--disable-new-dtags)
endforeach()
set_target_properties(${programs} PROPERTIES INSTALL_RPATH $ORIGIN/../lib/qlinear)
install(TARGETS ${programs} RUNTIME_DEPENDENCY_SET needed DESTINATION bin)
# With this component, the programs need nothing but glibc. The tarball has it.
install(RUNTIME_DEPENDENCY_SET needed DESTINATION lib/qlinear COMPONENT libraries EXCLUDE_FROM_ALL
  PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|resolv)\\.so")

set(CPACK_GENERATOR TGZ DEB)
set(CPACK_PACKAGE_CONTACT "The qlinear developers")
set(CPACK_PROJECT_CONFIG_FILE ${CMAKE_CURRENT_LIST_DIR}/PackageKinds.cmake)
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/dist)
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libabsl-dev, libprotobuf-dev")
include(CPack)
