#pragma once

namespace qlinear::bench {

// P: the median round trip of 8 KiB each way over loopback TCP, with both ends spinning, in µs.
// Hosts differ, so round trips are stated as multiples of it.
double PingPongMicroseconds();

}  // namespace qlinear::bench
