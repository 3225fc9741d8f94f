package replay

import "github.com/gpuyard/gpuyard/services/planner/internal/decide"

// attribute gives all of a recorded frame's use to workloads that can move. It returns the new samples.
//
// An import may have no processes, and a live GPU's processes seldom add up to it. What is left over would otherwise
// stay where it was, and hold every GPU.
func attribute(samples []Sample) (attributed []Sample) {
	gpusOf := map[string]int{}
	for _, s := range samples {
		gpusOf[s.Workload]++
	}

	// Each GPU's samples begin with the one that has no workload.
	for len(samples) > 0 {
		rest := samples[0]
		samples = samples[1:]

		first := len(attributed)
		for len(samples) > 0 && samples[0].Workload != "" {
			// A display server opens every GPU of its machine, and holds none.
			if s := samples[0]; gpusOf[s.Workload] == 1 || !decide.Unused(s.Percent, s.Bytes) {
				attributed = append(attributed, s)
			}
			samples = samples[1:]
		}

		if workloads := attributed[first:]; len(workloads) > 0 {
			shareByMemory(rest, workloads)
		} else if !decide.Unused(rest.Percent, rest.Bytes) {
			rest.Workload = "gpu:" + rest.Home
			attributed = append(attributed, rest)
		}
	}
	return attributed
}

// shareByMemory adds a part of rest to each workload. Those whose memory is unknown get equal parts.
func shareByMemory(rest Sample, workloads []Sample) {
	total := 0.0
	for _, w := range workloads {
		total += float64(max(w.Bytes, 1))
	}

	for i := range workloads {
		w := &workloads[i]
		share := float64(max(w.Bytes, 1)) / total
		w.Percent += share * rest.Percent
		w.Bytes += int64(share * float64(rest.Bytes))
	}
}
