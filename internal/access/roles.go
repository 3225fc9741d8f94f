package access

import (
	"slices"

	"github.com/gpuyard/gpuyard/internal/inbox"
)

// Role is a NATS user, named after the job that it is good for.
type Role string

// The roles.
const (
	Producer   Role = "producer"
	Router     Role = "router"
	Admission  Role = "admission"
	Trends     Role = "trends"
	Planner    Role = "planner"
	Recorder   Role = "recorder"
	Console    Role = "console"
	Subscriber Role = "subscriber" // reads events
	User       Role = "user"       // `top` and `run` on a GPU machine
	Admin      Role = "admin"      // may do everything
)

// Roles lists every role.
var Roles = []Role{Producer, Router, Admission, Trends, Planner, Recorder, Console, Subscriber, User, Admin}

const (
	event  = "gpuyard.v1."
	rpc    = "gpuyard.rpc.v1."
	api    = "$JS.API."
	status = rpc + "status"
)

var streams = []string{"GPUYARD_MEASUREMENTS", "GPUYARD_TRENDS", "GPUYARD_ROUTING", "GPUYARD_CONTROL"}

// durables are the services' own consumers. A reader that could use one would take its events away.
var durables = []Role{Recorder, Trends, Planner, Admission}

// rights are what one role may do. Each may also listen on its own inbox, and each service answer a request for its status.
type rights struct {
	outside bool     // it has an account of its own
	publish []string // events, requests and JetStream calls
	listen  []string // requests that it answers, or events that it may subscribe to
}

func (r Role) rights() rights {
	switch r {
	case Producer:
		return rights{outside: true, publish: slices.Concat(publishes("measurement", "fault"), watchesBacklog())}
	case User:
		return rights{outside: true, publish: slices.Concat(reads(), asks("grant", "move"))}
	case Subscriber:
		return rights{outside: true, publish: slices.Concat(reads(), browses(), acknowledges()), listen: []string{event + ">"}}
	case Router:
		return rights{publish: slices.Concat(reads(), publishes("routing", "fault"))} // a fault reports what its spool dropped
	case Console:
		return rights{publish: slices.Concat(reads(), []string{status, rpc + "grant.list", rpc + "move.list", rpc + "plan.>"})}
	case Recorder:
		return rights{publish: consumes()}
	case Trends:
		return rights{publish: slices.Concat(consumes(), publishes("trend"), owns("GPUYARD_TREND_STATE"), leads(r))}
	case Admission:
		return rights{
			publish: slices.Concat(consumes(), publishes("grant"), owns("GPUYARD_LEDGER"), leads(r), []string{rpc + "grant.list"}),
			listen:  asks("grant", "gpu"),
		}
	case Planner:
		return rights{
			publish: slices.Concat(consumes(), publishes("migration"), owns("GPUYARD_MOVES"), leads(r), asks("grant", "gpu")),
			listen:  asks("move", "plan"),
		}
	default:
		return rights{}
	}
}

// inboxes are where a service may send its answers. NATS's own allow_responses would let it write to any subject,
// by sending itself a request with that reply.
func inboxes() []string {
	subjects := []string{"_INBOX.>", "_R_.>"} // the administrator's, and those of other accounts
	for _, caller := range []Role{Admission, Planner, Console} {
		subjects = append(subjects, inbox.Prefix(string(caller))+".>")
	}
	return subjects
}

func publishes(types ...string) []string { return surround(event, types, ".*") }
func asks(topics ...string) []string     { return surround(rpc, topics, ".>") }

// reads lets a role follow the streams through pull consumers.
func reads() []string {
	return slices.Concat([]string{api + "INFO"}, surround(api+"STREAM.INFO.", streams, ""),
		surround(api+"STREAM.MSG.GET.", streams, ""), consumerCalls(streams, ">"))
}

// watchesBacklog lets an import wait for the recorder.
func watchesBacklog() []string {
	return slices.Concat([]string{api + "INFO"}, surround(api+"STREAM.INFO.", streams, ""), surround(api+"CONSUMER.INFO.", streams, "."+string(Recorder)))
}

// browses is what the nats command asks before it reads.
func browses() []string { return []string{api + "STREAM.NAMES", api + "STREAM.LIST"} }

func acknowledges() []string { return acks(streams, "*") }

// consumes lets a service make the streams where there are none, and keep a place in them.
// No service may change, purge or delete a stream.
func consumes() []string {
	return slices.Concat(reads(), acknowledges(), surround(api+"STREAM.CREATE.", streams, ""))
}

func owns(bucket string) []string { return bucketCalls(bucket, ">") }
func leads(r Role) []string       { return bucketCalls("GPUYARD_LEADERS", string(r)) }

func bucketCalls(bucket, writable string) []string {
	stream := "KV_" + bucket
	return append(consumerCalls([]string{stream}, ">"), "$KV."+bucket+"."+writable, "$JS.FC."+stream+".>", "$JS.FC.*.*."+stream+".>",
		api+"STREAM.CREATE."+stream, api+"STREAM.INFO."+stream, api+"STREAM.MSG.GET."+stream,
		api+"DIRECT.GET."+stream, api+"DIRECT.GET."+stream+".>")
}

func consumerCalls(streams []string, consumer string) (subjects []string) {
	for _, call := range []string{"CREATE", "DURABLE.CREATE", "INFO", "DELETE", "MSG.NEXT"} {
		subjects = append(subjects, surround(api+"CONSUMER."+call+".", streams, "."+consumer)...)
	}
	return subjects
}

// acks covers both forms of the subject: the newer one has a domain and an account before the stream.
func acks(streams []string, consumer string) []string {
	return append(surround("$JS.ACK.", streams, "."+consumer+".>"), surround("$JS.ACK.*.*.", streams, "."+consumer+".>")...)
}

// denied keeps a role off the consumers of other services. It may still see how far behind they are.
func (r Role) denied() (subjects []string) {
	for _, owner := range durables {
		if owner == r {
			continue
		}
		name := string(owner)
		subjects = append(subjects, api+"CONSUMER.CREATE.*."+name+".>")
		subjects = append(subjects, surround(api+"CONSUMER.", []string{"CREATE", "DURABLE.CREATE", "DELETE", "MSG.NEXT"}, ".*."+name)...)
		subjects = append(subjects, acks([]string{"*"}, name)...)
	}
	return subjects
}

func surround(prefix string, names []string, suffix string) []string {
	subjects := make([]string, len(names))
	for i, name := range names {
		subjects[i] = prefix + name + suffix
	}
	return subjects
}
