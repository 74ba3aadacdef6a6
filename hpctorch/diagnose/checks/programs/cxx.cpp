// Uses parts of libstdc++ whose symbol versions rise with GCC.
#include <condition_variable>
#include <sstream>

void wait_on(std::condition_variable& condition, std::unique_lock<std::mutex>& lock) { condition.wait(lock); }

extern "C" int probe() {
  try {
    std::stringstream text;
    text << 42;
    throw text.str();
  } catch (const std::string& thrown) {
    return thrown != "42";
  }
}
