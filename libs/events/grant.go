package events

// Grant is a step in the life of a grant of GPU memory.
type Grant struct {
	Envelope
	// Node is the machine's name.
	Node string `json:"node"`
	// Action is granted, refused, released, expired, exceeded, drained or undrained.
	Action string `json:"action"`
	// GrantID is shared by the events of one grant.
	GrantID string `json:"grant_id"`
	// GPUIDs are the granted GPUs.
	GPUIDs []string `json:"gpu_ids"`
	// GrantBytes is the memory on each of them.
	GrantBytes int64 `json:"grant_bytes"`
	// Workload is the job.
	Workload string `json:"workload"`
	// UserName asked for it.
	UserName string `json:"user_name"`
	// Movable says that the job lets the planner move it.
	Movable bool `json:"movable"`
	// WaitMS is the time spent in the queue.
	WaitMS *int64 `json:"wait_ms"`
	// PeakUsedBytes is the most that the job's processes were measured to hold on one GPU.
	PeakUsedBytes *int64 `json:"peak_used_bytes"`
	// Reason says why, in words.
	Reason string `json:"reason"`
}

func (g *Grant) route() (Type, string) { return TypeGrant, g.Node }
