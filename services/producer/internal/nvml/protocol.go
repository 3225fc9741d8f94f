// Package nvml reads NVIDIA cards through a child process, because a call into the driver can block for good, end
// the process or corrupt its memory.
//
// The child is this same program, started under the name gpuyard-nvml; an init function takes over before main. It
// reads the cards in order and reports each as it goes, so when it stops answering, the parent knows which card it
// was reading. The Supervisor then goes on in a new child without that card, and tries the card again in the
// background. The parent never waits for a child without a limit.
package nvml

import "github.com/gpuyard/gpuyard/services/producer/internal/card"

// childName is the name under which this program acts as the child.
const childName = "gpuyard-nvml"

// DefaultLibrary is looked up on the loader's path.
const DefaultLibrary = "libnvidia-ml.so.1"

// A pass over the cards is made of steps. A step is a card's index, or one of these.
const (
	// stepEvents collects the XIDs, after the last card.
	stepEvents = -1
	// stepDriver loads the library and counts the cards.
	stepDriver = -2
	// stepLost is the Supervisor's search for lost cards, which only a new process can find again. No child runs it.
	stepLost = -3
)

// request asks the child for one pass over the cards. Requests and replies travel as JSON.
type request struct {
	Skip     []int `json:",omitempty"` // the steps to leave out
	WindowUS int64 // how far back the first pass looks for samples
}

// reply is the result of one step, and names the next.
type reply struct {
	Failure *Error     `json:",omitempty"`
	Driver  *Driver    `json:",omitempty"`
	Card    *card.Card `json:",omitempty"`
	XIDs    []card.XID `json:",omitempty"`
	Next    *int       `json:",omitempty"` // nil after the last step
}

// Driver describes the loaded library.
type Driver struct {
	// Version is the driver's version, or empty if it does not say.
	Version string
	// Lacks lists what cannot be measured because the driver lacks a function.
	Lacks []string
}
