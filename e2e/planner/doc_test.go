// Package planner_test moves real processes between the GPUs of the stand-in NVML library, with the real binary.
package planner_test
