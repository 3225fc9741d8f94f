package planner

import (
	"io"
	"iter"

	"github.com/gpuyard/gpuyard/services/planner/internal/replay"
)

// The parts of a replay, which runs the planner's deciding code over recorded demand in virtual time.
type (
	// Replay plays frames to one policy with Step, and sums up the result.
	Replay = replay.Simulation
	// ReplayFrame is the fleet's demand over one step.
	ReplayFrame = replay.Frame
	// ReplayGPU is a device in a frame.
	ReplayGPU = replay.GPU
	// ReplaySample is a workload's demand in a frame.
	ReplaySample = replay.Sample
	// Recording builds frames from recorded trends.
	Recording = replay.Recording
	// ReplayHolding is how much of the fleet a replay held in one frame.
	ReplayHolding = replay.Holding
	// ReplayMove is a move that a replay made.
	ReplayMove = replay.Move
)

// NewReplay begins a replay. If served is set, the planner sees only the demand that a GPU could serve.
func NewReplay(settings Settings, served bool) *Replay { return replay.New(settings, served) }

// ReadTrace reads CSV with the columns time_s, workload, demand_percent and memory_mib, and lays it over equal GPUs.
func ReadTrace(r io.Reader, gpus, gpusPerNode int, gpuBytes int64) (iter.Seq[*ReplayFrame], error) {
	trace, err := replay.ReadTrace(r)
	if err != nil {
		return nil, err
	}
	return trace.Frames(gpus, gpusPerNode, gpuBytes), nil
}
