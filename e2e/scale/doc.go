// Package scale benchmarks the whole pipeline under a large simulated fleet.
package scale
