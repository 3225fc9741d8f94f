package job

import (
	"slices"
	"strings"

	"github.com/gpuyard/gpuyard/libs/client"
	"github.com/gpuyard/gpuyard/libs/client/grants"
	"github.com/gpuyard/gpuyard/libs/events"
)

const (
	// idLength is the number of characters in a job's id. They are the first of its first grant's id, which therefore
	// still names the job after a move.
	idLength = 12
	// minIDPrefix is how many characters of an id a person must give.
	minIDPrefix = 6

	workloadPrefix = "run:"
)

// identify gives the job its request id, its user and its workload.
func (c *Config) identify() {
	c.Request.RequestID = events.NewID()
	c.Request.UserName = client.UserName()
	c.Request.Workload = workloadPrefix + c.Request.UserName + "/" + grants.ID(c.Request.RequestID)[:idLength]
}

// adoptionID is the request id under which the job takes over the reservation for a move.
func (c *Config) adoptionID(grantID string) string { return c.Request.RequestID + "/" + grantID }

// requestIDOf returns the request id that renews one of the job's grants.
func (c *Config) requestIDOf(grant grants.Grant) string {
	if grant.Adopted {
		return c.adoptionID(grant.GrantID)
	}
	return c.Request.RequestID
}

// jobIDOf returns the id in a workload run:USER/JOB, or "" for any other kind.
func jobIDOf(workload string) string {
	if !strings.HasPrefix(workload, workloadPrefix) {
		return ""
	}
	return workload[strings.LastIndex(workload, "/")+1:]
}

// isIDOf reports whether text is a job's workload, or the beginning of its id or of one of its grants' ids.
func isIDOf(text, workload string, grantIDs ...string) bool {
	if text == workload {
		return true
	}
	if len(text) < minIDPrefix {
		return false
	}

	jobID := jobIDOf(workload)
	isFirstGrant := len(jobID) == idLength && strings.HasPrefix(text, jobID)
	begins := func(id string) bool { return strings.HasPrefix(id, text) }
	return isFirstGrant || begins(jobID) || slices.ContainsFunc(grantIDs, begins)
}
