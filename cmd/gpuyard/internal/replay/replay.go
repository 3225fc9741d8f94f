// Package replay runs several policies of the router or the planner on one input, and lays out their results as a
// table. The simulations themselves belong to those services, so a replay runs the code that they run.
package replay

import "os"

// SameFile reports whether two paths name one existing file, so that writing to one would overwrite the other.
func SameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}
