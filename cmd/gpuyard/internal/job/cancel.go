package job

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/gpuyard/gpuyard/internal/retry"
	"github.com/gpuyard/gpuyard/libs/client"
	"github.com/gpuyard/gpuyard/libs/client/grants"
)

const (
	// keeperPatience is how long Cancel looks for the keeper of a job, which may have been granted a moment ago.
	keeperPatience = 2 * time.Second
	// maxListedJobs is how many of the jobs with one name an error lists.
	maxListedJobs = 20
)

// Cancel ends a job, given its name or one of its ids. A waiter leaves the queue, if it has the caller's user name.
// That name is only asserted, so a running job is ended by a signal, for which the kernel checks the user.
// With force, admission ends anybody's waiter or grant, on any node.
func Cancel(ctx context.Context, admission *client.Client, nameOrID string, force bool) error {
	giveUp := time.Now().Add(keeperPatience)
	for {
		listing, err := admission.List(ctx, grants.Query{})
		if err != nil {
			return err
		}
		all := slices.Concat(listing.Grants, listing.Waiters)
		found, err := findJob(all, findKeepers(), nameOrID, client.UserName(), force)
		if err != nil {
			return err
		}
		if len(found) == 0 {
			return cancelUnlisted(ctx, admission, nameOrID, force)
		}

		again, err := cancelListed(ctx, admission, found, force)
		if !again || time.Now().After(giveUp) || !retry.Sleep(ctx, checkEvery) {
			return err
		}
	}
}

// findJob returns the grants or the waiter of one job, or none. A name is one of the user's own, and beats an id.
// With anyUser, another user's job is also found by its name. Only a keeper knows the grants that its job has left.
func findJob(all []grants.Grant, keepers []keeperProcess, nameOrID, user string, anyUser bool) ([]grants.Grant, error) {
	hasName := func(g grants.Grant) bool { return g.Name != "" && g.Name == nameOrID }
	isOwnName := func(g grants.Grant) bool { return hasName(g) && g.UserName == user }
	isID := func(g grants.Grant) bool { return isIDOf(nameOrID, g.Workload, g.GrantID) }
	wasID := func(g grants.Grant) bool {
		return slices.ContainsFunc(keepers, func(k keeperProcess) bool {
			return k.workload == g.Workload && isIDOf(nameOrID, k.workload, k.grantIDs...)
		})
	}

	for _, matches := range []func(grants.Grant) bool{isOwnName, isID, wasID, hasName} {
		var found []grants.Grant
		var workloads []string
		for _, g := range all {
			if matches(g) {
				found = append(found, g)
				workloads = append(workloads, g.Workload)
			}
		}
		slices.Sort(workloads)
		workloads = slices.Compact(workloads)

		switch {
		case len(found) == 0:
			continue
		case !anyUser && hasName(found[0]) && !isOwnName(found[0]) && !isID(found[0]):
			return nil, fmt.Errorf("the job named %q belongs to %s: an operator can cancel it with --force", nameOrID, found[0].UserName)
		case len(workloads) > 1:
			return nil, fmt.Errorf("%d jobs go by %q, and none was cancelled: give the ones that you mean, such as %s",
				len(workloads), nameOrID, strings.Join(workloads[:min(len(workloads), maxListedJobs)], " "))
		}
		return found, nil
	}
	return nil, nil
}

// cancelUnlisted asks admission about an id that is not in the queue. It remembers those that have just ended.
func cancelUnlisted(ctx context.Context, admission *client.Client, nameOrID string, force bool) error {
	err := admission.Cancel(ctx, nameOrID, force)
	if refusal, ok := errors.AsType[*client.Refusal](err); ok && (refusal.Cause == grants.Unknown || refusal.Cause == grants.Invalid) {
		return fmt.Errorf("no job goes by %.80q: give a name, or %d or more digits of an id, from gpuyard queue", nameOrID, minIDPrefix)
	}
	return err
}

// cancelListed cancels a job, which has two grants while it moves. If the error is one that a job gives while it is
// starting, again is set.
func cancelListed(ctx context.Context, admission *client.Client, job []grants.Grant, force bool) (again bool, err error) {
	first := job[0]
	if !force && first.State != grants.Queued {
		return signalKeeper(first)
	}

	for _, g := range job {
		err = errors.Join(err, admission.Cancel(ctx, g.GrantID, force))
	}
	refusal, refused := errors.AsType[*client.Refusal](err)
	return refused && refusal.Cause == grants.NotHolder && first.UserName == client.UserName(), err
}

// signalKeeper has a running job's keeper end it. The keeper is found among this machine's processes, and not by a
// number from the ledger, which anybody could have put there.
func signalKeeper(job grants.Grant) (notFound bool, err error) {
	signalled := false
	forbidden := false
	for _, k := range findKeepers() {
		if k.workload != job.Workload {
			continue
		}
		err := syscall.Kill(k.pid, cancelSignal)
		signalled = signalled || err == nil
		forbidden = forbidden || errors.Is(err, syscall.EPERM)
	}

	switch {
	case signalled:
		return false, nil
	case forbidden:
		return false, fmt.Errorf("%s belongs to %s, and this account is not permitted to signal it: "+
			"an operator can cancel it with --force", job.Workload, job.UserName)
	}
	return true, fmt.Errorf("%s is running on %s, and this machine shows no %s of it: cancel it there as %s, "+
		"stop its process with kill, or have an operator cancel it with --force", job.Workload, job.Node, keeperName, job.UserName)
}
