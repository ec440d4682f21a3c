// Under ThreadSanitizer Abseil's headers call this, but its library was built without, and lacks
// it.
#include <absl/synchronization/mutex.h>

#ifdef ABSL_HAVE_THREAD_SANITIZER
void absl::Mutex::Dtor() {}
#endif
