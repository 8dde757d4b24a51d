package dashboard

import (
	"crypto/sha256"
	"crypto/subtle"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"unicode"

	"github.com/eventjournal/eventjournal/internal/misuse"
)

const minTokenBytes = 16

// policy lets a page use its own style and script, and nothing else.
const policy = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; " +
	"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

// guard decides who is answered. Listening on loopback is not enough by itself: any
// site that the operator has open can post a form there, or point its own name at
// 127.0.0.1 and then read the answers.
type guard struct {
	token       string
	noAuth      bool
	hosts       []string
	crossOrigin http.CrossOriginProtection
}

func newGuard(o *Options) (*guard, error) {
	switch {
	case o.Token != "" && o.NoAuth:
		return nil, misuse.Errorf("Options has both Token and NoAuth")
	case o.Token != "" && (len(o.Token) < minTokenBytes || strings.ContainsFunc(o.Token, unicode.IsSpace)):
		return nil, misuse.Errorf("Options.Token must be %d bytes or more, with no white space; make one with openssl rand -hex 16", minTokenBytes)
	case len(o.Hosts) > 0 && o.Token == "" && !o.NoAuth:
		return nil, misuse.Errorf("Options.Hosts opens the dashboard to other machines; set Token too, or NoAuth behind your own authentication")
	}
	g := &guard{token: o.Token, noAuth: o.NoAuth}
	for _, host := range o.Hosts {
		if _, err := netip.ParseAddr(host); err != nil && (host == "" || strings.ContainsAny(host, ":/* ")) {
			return nil, misuse.Errorf("Options.Hosts has %q; give a bare name or address, such as ops.example.com", host)
		}
		g.hosts = append(g.hosts, canonical(host))
	}
	return g, nil
}

func canonical(host string) string {
	if addr, err := netip.ParseAddr(host); err == nil {
		return addr.Unmap().WithZone("").String()
	}
	return strings.TrimSuffix(strings.ToLower(host), ".")
}

func hostOf(hostPort string) string { return canonical((&url.URL{Host: hostPort}).Hostname()) }

func isLoopback(host string) bool {
	addr, err := netip.ParseAddr(host)
	return err == nil && addr.IsLoopback()
}

// admit reports whether r may go on, and has answered it if not.
func (g *guard) admit(w http.ResponseWriter, r *http.Request) bool {
	header := w.Header()
	header.Set("Content-Security-Policy", policy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Referrer-Policy", "same-origin")
	header.Set("Cache-Control", "no-store")
	switch {
	case !g.knowsHost(r):
		http.Error(w, "this host name is not allowed; add it with --host, or to Options.Hosts", http.StatusForbidden)
	case g.crossOrigin.Check(r) != nil:
		http.Error(w, "a write from another site is refused; use the dashboard's own buttons", http.StatusForbidden)
	case g.token != "" && !g.hasToken(r):
		header.Set("WWW-Authenticate", `Basic realm="eventjournal", charset="UTF-8"`)
		http.Error(w, "give the token as the password, with any user name, or as a bearer token", http.StatusUnauthorized)
	case g.token == "" && !g.noAuth && !isDirectAndLocal(r):
		http.Error(w, "a request from another machine or through a proxy needs a token; set one with --token-file, or in Options.Token", http.StatusForbidden)
	default:
		return true
	}
	return false
}

func (g *guard) knowsHost(r *http.Request) bool {
	host := hostOf(r.Host)
	if local, ok := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr); ok && host == hostOf(local.String()) {
		return true
	}
	return host == "localhost" || isLoopback(host) || slices.Contains(g.hosts, host)
}

func (g *guard) hasToken(r *http.Request) bool {
	_, given, _ := r.BasicAuth()
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		given = token
	}
	got, want := sha256.Sum256([]byte(given)), sha256.Sum256([]byte(g.token))
	return subtle.ConstantTimeCompare(got[:], want[:]) == 1
}

func isDirectAndLocal(r *http.Request) bool {
	return isLoopback(hostOf(r.RemoteAddr)) && !slices.ContainsFunc([]string{"Forwarded", "X-Forwarded-For", "X-Real-Ip"},
		func(name string) bool { return r.Header.Get(name) != "" })
}
