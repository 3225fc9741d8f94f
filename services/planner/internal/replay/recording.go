package replay

import (
	"time"
)

// Recording builds frames from recorded trends, which must come in order of time and GPU, each GPU before its workloads.
type Recording struct {
	// Play hears of each frame. The frame is valid until it returns.
	Play func(*Frame)

	frame Frame
	rest  int // the sample that holds what no workload of the last GPU accounts for
}

// AddGPU adds a GPU's own trend. A second one for the same window is ignored.
func (r *Recording) AddGPU(end time.Time, window time.Duration, g GPU, percent float64, bytes int64) {
	f := &r.frame
	if !end.Equal(f.Time) {
		r.Flush()
		f.Time, f.Label, f.Step = end, label(float64(end.UnixMilli())/1000), window
	}
	if window > 0 && window == f.Step && !r.lastIs(g.ID) {
		r.rest, f.GPUs = len(f.Samples), append(f.GPUs, g)
		f.Samples = append(f.Samples, Sample{Home: g.ID, Percent: percent, Bytes: bytes})
	}
}

// AddWorkload adds a workload's trend. It is ignored if its GPU has none for that window.
func (r *Recording) AddWorkload(end time.Time, s Sample) {
	f := &r.frame
	if !end.Equal(f.Time) || !r.lastIs(s.Home) || f.Samples[len(f.Samples)-1].Workload == s.Workload {
		return
	}
	rest := &f.Samples[r.rest]
	rest.Percent, rest.Bytes = max(rest.Percent-s.Percent, 0), max(rest.Bytes-s.Bytes, 0)
	f.Samples = append(f.Samples, s)
}

// Flush plays the frame that is being built. Call it after the last trend.
func (r *Recording) Flush() {
	if len(r.frame.GPUs) > 0 {
		r.Play(&r.frame)
	}
	r.frame.GPUs, r.frame.Samples = r.frame.GPUs[:0], r.frame.Samples[:0]
}

func (r *Recording) lastIs(gpuID string) bool {
	return len(r.frame.GPUs) > 0 && r.frame.GPUs[len(r.frame.GPUs)-1].ID == gpuID
}
