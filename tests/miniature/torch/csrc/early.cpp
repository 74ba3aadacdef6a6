#include <condition_variable>

// With GCC 12 this call needs GLIBCXX_3.4.30.
void wait_on(std::condition_variable& condition, std::unique_lock<std::mutex>& lock) { condition.wait(lock); }
