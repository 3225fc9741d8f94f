package grants

import "github.com/gpuyard/gpuyard/libs/schedule"

// The service's calls. Each is a NATS request to gpuyard.rpc.v1.<call>. Those outside grant.> are for operators.
const (
	CallAcquire     = "grant.acquire" // Request, answered by a Decision
	CallRenew       = "grant.renew"   // Renewal, answered by a Decision
	CallAdopt       = "grant.adopt"   // Adoption, answered by a Decision
	CallRelease     = "grant.release" // Release, answered by a Decision
	CallCancel      = "grant.cancel"  // Cancel of the user's own waiter, answered by a Decision
	CallList        = "grant.list"    // Query, answered by a Listing
	CallForceCancel = "gpu.cancel"    // Cancel of any waiter or grant, answered by a Decision
	CallDrain       = "gpu.drain"     // DrainRequest, answered by a DrainResult
	CallUndrain     = "gpu.undrain"   // DrainRequest, answered by a DrainResult
)

// Renewal starts a grant's lease afresh.
type Renewal struct {
	RequestID string `json:"request_id"`
	// GrantID is needed only for an adopted grant.
	GrantID string `json:"grant_id,omitempty"`
	// Resume is the grant as it was given. If it expired while its holder could not reach the service,
	// it is granted again under the same id, ahead of the queue, provided that it still fits.
	Resume *Grant `json:"resume,omitempty"`
	// KeptBy becomes the grant's KeptBy, until the next renewal.
	KeptBy *Process `json:"kept_by,omitempty"`
}

// Adoption takes over a reservation that was made for a move. The first one wins.
type Adoption struct {
	// RequestID is a new id. After the adoption it renews and releases the grant, and the reservation's own does not.
	RequestID string `json:"request_id"`
	GrantID   string `json:"grant_id"`
	// Schedule, if given, is bound to the adopted grant.
	Schedule *schedule.Record `json:"schedule,omitempty"`
}

// Release ends a grant, or gives up a place in the queue. Repeating it is harmless.
type Release struct {
	RequestID string `json:"request_id"`
	// GrantID is needed only for an adopted grant.
	GrantID  string `json:"grant_id,omitempty"`
	Reason   string `json:"reason,omitempty"`
	ExitCode *int64 `json:"exit_code,omitempty"`
}

// Cancel ends a request by its grant id, for a caller that does not know the request id.
type Cancel struct {
	// GrantID may be cut short, to 6 digits or more, if only one grant begins so.
	GrantID  string `json:"grant_id"`
	UserName string `json:"user_name"`
}

// Query selects what to list.
type Query struct {
	// Node limits the listing to one machine, and to the requests that wait for any.
	Node string `json:"node,omitempty"`
	// Rooms adds what each GPU has free.
	Rooms bool `json:"rooms,omitempty"`
	// OnlyDrains leaves out all but the drains and the overrides.
	OnlyDrains bool `json:"only_drains,omitempty"`
	// From is the Next of the page before.
	From string `json:"from,omitempty"`
}

// Listing is the ledger, or one page of it.
type Listing struct {
	Grants    []Grant    `json:"grants"`  // those that hold memory
	Waiters   []Grant    `json:"waiters"` // each node's in the order of their turns
	Drains    []Drain    `json:"drains"`
	Overrides []Override `json:"overrides,omitempty"`
	Rooms     []Room     `json:"rooms,omitempty"`
	Next      string     `json:"next,omitempty"` // set if more pages follow
}

// Drain is a GPU that takes no new grants until it is undrained.
type Drain struct {
	GPUID       string `json:"gpu_id"`
	Node        string `json:"node"`
	UserName    string `json:"user_name"`
	Reason      string `json:"reason"`
	SinceUnixUS int64  `json:"since_unix_us"`
}

// Override records that an operator undrained a GPU by name. It lasts until the GPU is well or has a new fault.
type Override struct {
	GPUID  string `json:"gpu_id"`
	UnixUS int64  `json:"unix_us"`
}

// DrainRequest drains or undrains GPUs.
type DrainRequest struct {
	// GPU is <node>/<UUID>, <node>/<index>, a UUID, or a node's name for all of its GPUs.
	// Only an undrain that names the GPU overrides its hardware fault.
	GPU      string `json:"gpu"`
	UserName string `json:"user_name"`
	Reason   string `json:"reason,omitempty"`
}

// DrainResult shows the GPUs as the call left them.
type DrainResult struct {
	// Refusal is set, and nothing has changed, if the request named no known GPU or is malformed.
	Refusal string `json:"refusal,omitempty"`
	GPUs    []Room `json:"gpus"`
}
