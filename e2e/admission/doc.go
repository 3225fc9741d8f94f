// Package admission tests grants end to end: the binary, real processes, JetStream and PostgreSQL,
// with a stand-in for NVIDIA's library. It also holds admission's benchmark.
package admission
