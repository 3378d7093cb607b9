#pragma once

/// Runs the Catch2 cases that the command line selects, and returns the exit code.
int run_cases(int argc, char** argv);
