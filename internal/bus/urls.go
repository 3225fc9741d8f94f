package bus

import (
	"cmp"
	"regexp"
	"strings"
)

var (
	userName = regexp.MustCompile(`^\s*(?:\w+://)?(\w+):[^@]*@`)
	// A password may hold a comma or an @, so credentials run to the last @ before the next server's scheme.
	nextServer = regexp.MustCompile(`,\s*(?:nats|tls|wss?)://`)
	scheme     = regexp.MustCompile(`^,?\s*(?:nats|tls|wss?)://`)
)

// userOf returns the user in the first of a list of server URLs, or "" if it has none.
func userOf(urls string) string {
	match := userName.FindStringSubmatch(urls)
	if match == nil {
		return ""
	}
	return match[1]
}

// Redact returns a list of server URLs without its credentials.
func Redact(urls string) string {
	var clean strings.Builder
	for urls != "" {
		// Each server after the first begins with its comma, which the search for the next one must skip.
		end := len(urls)
		if next := nextServer.FindStringIndex(urls[1:]); next != nil {
			end = next[0] + 1
		}

		server := urls[:end]
		if at := strings.LastIndex(server, "@"); at >= 0 {
			server = cmp.Or(scheme.FindString(server), "nats://") + server[at+1:]
		}

		clean.WriteString(server)
		urls = urls[end:]
	}
	return clean.String()
}
