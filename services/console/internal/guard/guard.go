// Package guard decides which requests reach the console's pages.
//
// It refuses a Host that the operator did not name (DNS rebinding), a state-changing request from
// another site, and, where a token is set, anyone who shows neither the token nor a session made from it.
// Every answer, refusals included, carries the same strict security headers.
package guard

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
)

// policy allows the console's own script, style sheet and images, and nothing inline.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"form-action 'self'; base-uri 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

// maxURLBytes bounds a request's path and query. The longest ids that pages link to are far shorter.
const maxURLBytes = 8 << 10

// Perimeter wraps next in the checks that need no token. hosts are the names that the console answers to besides
// localhost and IP addresses; "*.example.org" covers subdomains, and "*" every name.
func Perimeter(hosts []string, next http.Handler) http.Handler {
	next = http.NewCrossOriginProtection().Handler(next)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		setHeaders(w.Header())
		switch name := hostName(r.Host); {
		case !allowed(hosts, name):
			http.Error(w, fmt.Sprintf("This console does not answer to the name %q. If the name is yours, add it with --allowed-host.", name),
				http.StatusForbidden)
		case len(r.RequestURI) > maxURLBytes:
			http.Error(w, "The address is longer than 8 KiB. Shorten the filter.", http.StatusRequestURITooLong)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

func setHeaders(h http.Header) {
	h.Set("Content-Security-Policy", policy)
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

// allowed accepts any IP address: rebinding needs a DNS name, and a page served from an address is that address's own.
func allowed(hosts []string, name string) bool {
	if _, err := netip.ParseAddr(name); err == nil || name == "localhost" {
		return true
	}
	return name != "" && slices.ContainsFunc(hosts, func(host string) bool {
		host = hostName(host)
		return host == "*" || host == name || strings.HasPrefix(host, "*.") && strings.HasSuffix(name, host[1:])
	})
}

// CheckHosts refuses entries that could never match a Host header, such as a URL.
func CheckHosts(hosts []string) error {
	for _, host := range hosts {
		name := strings.TrimPrefix(hostName(host), "*.")
		if name != "*" && (name == "" || strings.ContainsAny(name, "* ") || strings.ContainsAny(host, "/@")) {
			return fmt.Errorf("--allowed-host takes a name such as gpus.example.org or *.example.org, without scheme, user or path")
		}
	}
	return nil
}
