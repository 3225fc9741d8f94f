// Package storage measures what samples cost to store and to read, beside the first release and other stores.
//
//	GPUYARD_BENCH_EVENTS   a file of measurements, as MessagePack maps: every node's at each tick of 5 s, in order of
//	                       time. Without it the simulator stands in, whose whole numbers flatter any packing.
//	GPUYARD_BENCH_RELEASE  a binary of the first release. The benchmarks that compare with it need one.
package storage
