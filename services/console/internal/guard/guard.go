// Package guard decides which requests reach the console's pages.
//
// It refuses a Host that the operator did not name (against DNS rebinding), a state-changing request from another
// site, and, where a token is set, a request that has neither the token nor a session made from it.
// Every answer, refusals included, carries the same strict security headers.
package guard

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strings"
)

// contentPolicy allows the console's own script, style sheet and images, and nothing inline.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"form-action 'self'; base-uri 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

// maxURLBytes bounds a request's path and query. The longest ids that pages link to are far shorter.
const maxURLBytes = 8 << 10

// Protect wraps next in the checks that need no token. hosts are the names that the console answers to besides
// localhost and IP addresses; "*.example.org" covers subdomains, and "*" every name.
func Protect(hosts []string, next http.Handler) http.Handler {
	next = http.NewCrossOriginProtection().Handler(next)

	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		setSecurityHeaders(w.Header())

		if name := hostName(r.Host); !isAllowed(hosts, name) {
			const format = "This console does not answer to the name %q. If the name is yours, add it with --allowed-host."
			http.Error(w, fmt.Sprintf(format, name), http.StatusForbidden)
			return
		}
		if len(r.RequestURI) > maxURLBytes {
			http.Error(w, "The address is longer than 8 KiB. Shorten the filter.", http.StatusRequestURITooLong)
			return
		}

		next.ServeHTTP(w, r)
	})
}

func setSecurityHeaders(h http.Header) {
	h.Set("Content-Security-Policy", contentPolicy)
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Referrer-Policy", "same-origin")
	h.Set("Cross-Origin-Resource-Policy", "same-origin")
	h.Set("Cache-Control", "no-store")
}

// hostName reduces a Host header or an allowed name to lower case, without port, brackets or final dot.
func hostName(host string) string {
	host = strings.TrimSpace(host)
	if name, _, err := net.SplitHostPort(host); err == nil {
		host = name
	}
	return strings.ToLower(strings.TrimSuffix(strings.Trim(host, "[]"), "."))
}

// isAllowed reports whether the console answers to a name. It answers to any IP address, because rebinding needs a
// DNS name: a page that a browser loaded from an address did come from that address.
func isAllowed(hosts []string, name string) bool {
	if _, err := netip.ParseAddr(name); err == nil || name == "localhost" {
		return true
	}
	if name == "" {
		return false
	}

	for _, host := range hosts {
		pattern := hostName(host)
		isSubdomain := strings.HasPrefix(pattern, "*.") && strings.HasSuffix(name, pattern[1:])
		if pattern == "*" || pattern == name || isSubdomain {
			return true
		}
	}
	return false
}

// CheckHosts refuses entries that could never match a Host header, such as a URL.
func CheckHosts(hosts []string) error {
	for _, host := range hosts {
		name := strings.TrimPrefix(hostName(host), "*.")
		if name == "*" {
			continue
		}
		if name == "" || strings.ContainsAny(name, "* ") || strings.ContainsAny(host, "/@") {
			return errors.New(
				"--allowed-host takes a name such as gpus.example.org or *.example.org, without scheme, user or path")
		}
	}
	return nil
}
