package events

import "strings"

const subjectPrefix = "gpuyard.v1."

// maxKey keeps a subject, at three bytes for each escaped one, well inside the NATS protocol's line.
const maxKey = 512

// Subject returns where an event is published: gpuyard.v1.<type>.<key>.
// The key is the model for a routing record and otherwise the node. An empty key is written as "%00".
func Subject(e Event) string {
	t, key := e.route()
	return subjectPrefix + string(t) + "." + token(key)
}

// Filter returns the subject that matches one type of event for one key, or for every key if it is empty.
func Filter(t Type, key string) string {
	if key == "" {
		return subjectPrefix + string(t) + ".*"
	}
	return subjectPrefix + string(t) + "." + token(key)
}

// token escapes each byte outside A-Za-z0-9_- as %XX, so that a name stays one token and no wildcard.
func token(key string) string {
	if key == "" {
		return "%00"
	}
	const digits = "0123456789ABCDEF"
	var b strings.Builder
	for _, c := range []byte(key[:min(len(key), maxKey)]) {
		if c >= 'a' && c <= 'z' || c >= 'A' && c <= 'Z' || c >= '0' && c <= '9' || c == '_' || c == '-' {
			b.WriteByte(c)
		} else {
			b.Write([]byte{'%', digits[c>>4], digits[c&15]})
		}
	}
	return b.String()
}
