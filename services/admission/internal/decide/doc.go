// Package decide holds admission's rules: what is free, whose turn it is, and when a lease ends.
//
// A [State] is the ledger in memory, together with the latest measurement of each node. It does no I/O and
// reads no clock. Each method is given the time, changes the state, and notes the nodes that its answer
// depends on. The caller stores those nodes' entries (see [State.Touched]) before it passes the answer on,
// and puts back the stored entry with [State.Load] if that fails. All of a grant's GPUs are in one entry,
// so one compare-and-set decides whether a grant exists.
//
// Renewals are not stored. A State that has just loaded an entry gives every lease in it a full term,
// so time in which the service was away never counts against a job.
//
// An entry has limits, so that it fits in one NATS message. A request that would exceed them is refused.
// While an entry holds too many unpublished events, calls about grants are answered with [Busy], and drains are refused.
package decide
