package replay

import (
	"time"
)

// maxRecordedStep is the longest gap between two windows that the later one is taken to stand for.
const maxRecordedStep = time.Hour

// Recording builds frames from recorded trends. They must come in order of time and then of GPU,
// with each GPU's own trend before those of its workloads.
type Recording struct {
	// Play is called with each frame. The frame is valid until it returns.
	Play func(*Frame)
	// Consolidating readies the frames for that: all use belongs to a workload, and a history that was sampled less
	// often than once a window has no holes.
	Consolidating bool

	frame      Frame
	lastPlayed time.Time
	// unattributed is the index of the last GPU's first sample, which holds what none of its workloads accounts for.
	unattributed int
}

// AddGPU adds a GPU's own trend. A second one for the same window is ignored, and so is one whose window
// differs in length from the frame's first.
func (r *Recording) AddGPU(end time.Time, window time.Duration, g GPU, percent float64, bytes int64) {
	frame := &r.frame
	if !end.Equal(frame.Time) {
		r.Flush()
		frame.Time = end
		frame.Label = formatNumber(float64(end.UnixMilli()) / 1000)
		frame.Step = window
	}
	if window <= 0 || window != frame.Step || r.lastGPUIs(g.ID) {
		return
	}

	frame.GPUs = append(frame.GPUs, g)
	r.unattributed = len(frame.Samples)
	frame.Samples = append(frame.Samples, Sample{Home: g.ID, Percent: percent, Bytes: bytes})
}

// AddWorkload adds a workload's trend. It is ignored if it is a repeat, or if its GPU has none for that window.
func (r *Recording) AddWorkload(end time.Time, s Sample) {
	frame := &r.frame
	if !end.Equal(frame.Time) || !r.lastGPUIs(s.Home) {
		return
	}
	if last := frame.Samples[len(frame.Samples)-1]; last.Workload == s.Workload {
		return
	}

	rest := &frame.Samples[r.unattributed]
	rest.Percent = max(rest.Percent-s.Percent, 0)
	rest.Bytes = max(rest.Bytes-s.Bytes, 0)
	frame.Samples = append(frame.Samples, s)
}

// Flush plays the frame that is being built. Call it after the last trend.
func (r *Recording) Flush() {
	if len(r.frame.GPUs) > 0 {
		r.play(r.frame)
	}
	r.frame.GPUs = r.frame.GPUs[:0]
	r.frame.Samples = r.frame.Samples[:0]
}

func (r *Recording) play(frame Frame) {
	if r.Consolidating {
		frame.Samples = attribute(frame.Samples)
		if gap := frame.Time.Sub(r.lastPlayed); gap > frame.Step && gap <= maxRecordedStep {
			frame.Step = gap
		}
	}

	r.lastPlayed = frame.Time
	r.Play(&frame)
}

func (r *Recording) lastGPUIs(gpuID string) bool {
	gpus := r.frame.GPUs
	return len(gpus) > 0 && gpus[len(gpus)-1].ID == gpuID
}
