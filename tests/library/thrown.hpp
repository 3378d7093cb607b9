#pragma once

#include <stdexcept>

#include "support/catch.hpp"

/// The exception that `work` must throw.
template <class Exception, class Work>
Exception thrown(const Work& work) {
  try {
    work();
  } catch (const Exception& error) {
    return error;
  }
  throw std::logic_error{"nothing was thrown"};
}
