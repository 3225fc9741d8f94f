// Package e2e holds the tests that run the gpuyard binary, containers or a browser, and the benchmarks.
// It is a module of its own so that their dependencies stay out of the product's.
package e2e
