// Runs tasks side by side. TensorFlow's C interface does not lend its own threads.
#pragma once

#include <pthread.h>

#include <atomic>
#include <cfenv>
#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>

#include "base.h"

namespace tfext {

using Task = std::function<void(int64_t)>;

// Tasks that any thread may take. A helper that comes late finds none, and holds nobody up.
class Job {
 public:
  Job(int64_t count, const Task& task) : count_(count), task_(task), first_failed_(count) {
    std::fegetenv(&arithmetic_);
  }

  void help() {
    std::fesetenv(&arithmetic_);  // TensorFlow flushes denormal numbers, so all threads must.
    work();
  }

  // Throws what the earliest task threw, so that the error does not depend on timing.
  void finish() {
    work();
    while (done_.load() < count_) std::this_thread::yield();
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  void work() {
    for (int64_t number; (number = next_++) < count_; ++done_) {
      try {
        task_(number);
      } catch (...) {
        const std::lock_guard<std::mutex> lock(mutex_);
        if (number < first_failed_) first_failed_ = number, failure_ = std::current_exception();
      }
    }
  }

  const int64_t count_;
  const Task& task_;
  std::fenv_t arithmetic_;
  std::atomic<int64_t> next_{0}, done_{0};
  std::mutex mutex_;
  int64_t first_failed_;
  std::exception_ptr failure_;
};

// Threads that start on first need, and sleep between jobs.
class Helpers {
 public:
  void invite(const std::shared_ptr<Job>& job, int64_t count) {
    const std::lock_guard<std::mutex> lock(mutex_);
    try {
      for (; started_ < count; ++started_) std::thread([this] { serve(); }).detach();
    } catch (const std::system_error&) {
      count = started_;  // The system allows no more, and fewer give the same result.
    }
    invitations_.insert(invitations_.end(), count, job);
    for (int64_t i = 0; i < count; ++i) invited_.notify_one();
  }

 private:
  [[noreturn]] void serve() {
    while (true) {
      std::unique_lock<std::mutex> lock(mutex_);
      invited_.wait(lock, [this] { return !invitations_.empty(); });
      const auto job = std::move(invitations_.front());
      invitations_.pop_front();
      lock.unlock();
      job->help();
    }
  }

  std::mutex mutex_;
  std::condition_variable invited_;
  std::deque<std::shared_ptr<Job>> invitations_;
  int64_t started_ = 0;
};

// Never destroyed, since its threads outlive main. A forked child has none of them, and starts anew.
inline Helpers* helpers = [] {
  pthread_atfork(nullptr, nullptr, [] { helpers = new Helpers; });
  return new Helpers;
}();

// Calls task(0) to task(count - 1) on at most `threads` threads, of which this is one.
inline void in_parallel(int64_t threads, int64_t count, const Task& task) {
  const auto job = std::make_shared<Job>(count, task);
  if (const int64_t wanted = std::min(threads, count); wanted > 1) helpers->invite(job, wanted - 1);
  job->finish();
}

// A batch's rows in runs that hold about `per_run` of its `values`, whatever the threads.
class Runs {
 public:
  Runs(int64_t rows, int64_t values, int64_t per_run)
      : rows_(rows), length_(std::max<int64_t>(1, rows / (values / per_run + 1))) {}

  int64_t count() const { return (rows_ + length_ - 1) / length_; }
  int64_t begin(int64_t run) const { return run * length_; }
  int64_t end(int64_t run) const { return std::min(rows_, begin(run + 1)); }

 private:
  int64_t rows_, length_;
};

}  // namespace tfext
