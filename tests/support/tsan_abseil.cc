// Under ThreadSanitizer Abseil's headers call this, but its library was built without, and lacks it.
#include <absl/synchronization/mutex.h>

void absl::Mutex::Dtor() {}
