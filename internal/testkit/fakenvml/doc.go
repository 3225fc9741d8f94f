// Package fakenvml builds a stand-in for NVIDIA's libnvidia-ml.so.1 and changes its answers while it is in use, so
// that tests reach the producer's real loading path without a GPU.
//
//	lib := fakenvml.New(t, fakenvml.GPU{MemoryTotal: 24 << 30})
//	// gpuyard producer --nvml-library lib.Path
//	lib.Update(func(s *fakenvml.State) { s.GPUs[0].Error = fakenvml.GPUIsLost })
//
// To build it without Go:
//
//	gcc -shared -fPIC -O1 -o libnvidia-ml.so.1 internal/testkit/fakenvml/csrc/nvml.c -ldl
//
// # The state file
//
// At each poll the library reads the file that FAKE_NVML_STATE names, or else its own path with ".state" added.
// It then reads that name with ".jobs" added, to which jobs may append their own process lines.
//
//	driver reap=1
//	gpu name="NVIDIA L4" memory_total=24G temperature=61
//	process pid=4242 memory=6G util=80
//	gpu error=15
//	process gpu=0 pid=4243 memory=1G type=graphics
//
// Every key is optional. Numbers take K, M, G or T (binary), and "none" stands for a reading that the card lacks.
//
//	driver   version; init (the code that nvmlInit returns); hang; reap=1 (hide processes that have exited)
//	gpu      uuid, name, pci, minor; memory_total, memory_reserved; memory_used and util (the processes' sums
//	         unless given); samples (a list of utilisations); memory_util, sm, tensor; power, power_limit (W);
//	         energy (J); temperature; sm_clock, memory_clock; throttle (a mask); ecc, remap_pending, remap_failed;
//	         xids (a list: append to raise one); error (the code that every call returns);
//	         grow=1 (understate the number of utilisation samples, as if processes began between two calls);
//	         hang, crash, fail (which calls do so: part of a function's name, or "all"); fail_code (what fail returns)
//	mig      a slice of the gpu above it, with the same keys and gi, ci
//	process  pid, memory, util; type (compute, graphics, mps, or several); gpu (index or UUID, else the line above)
//	sample   pid, util: one more utilisation sample, for any PID
package fakenvml
