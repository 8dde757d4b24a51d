package dashboard_test

import (
	"context"
	"encoding/base64"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eventjournal/eventjournal/dashboard"
	"github.com/eventjournal/eventjournal/events"
)

const token = "0123456789abcdef"

func TestForeignHostsAreRefused(t *testing.T) {
	s := newSite(t, &dashboard.Options{NoAuth: true, Hosts: []string{"Ops.Test"}, Metrics: http.NotFoundHandler()})
	for _, host := range []string{"localhost", "LOCALHOST.:1", "127.0.0.1:1", "[::1]:1", "ops.test:443"} {
		status, _ := s.ask(http.MethodGet, "", "Host", host)
		require.Equal(t, http.StatusOK, status, host)
	}
	for _, host := range []string{"other.test", "localhost.other.test", "127.0.0.1.other.test", "sub.ops.test", "192.0.2.1"} {
		for _, link := range []string{"", "metrics", "?asset=live.js"} {
			status, _ := s.ask(http.MethodGet, link, "Host", host, "X-Forwarded-Host", "localhost")
			require.Equal(t, http.StatusForbidden, status, host)
		}
	}
}

func TestCrossSiteWritesAreRefused(t *testing.T) {
	s := newSite(t, &dashboard.Options{AllowWrites: true})
	s.addDead(events.Envelope{ID: "a"}, "boom")
	replay := all(s.get("?view=event&id=a"), actions)[0]
	for _, header := range [][]string{
		{"Sec-Fetch-Site", "cross-site"}, {"Sec-Fetch-Site", "same-site"},
		{"Origin", "http://other.test"}, {"Origin", "http://127.0.0.1:1"}, {"Origin", "null"},
	} {
		status, _ := s.ask(http.MethodPost, replay, header...)
		require.Equal(t, http.StatusForbidden, status, header)
	}
	for _, method := range []string{http.MethodGet, http.MethodHead, http.MethodPut} {
		s.ask(method, replay)
	}
	require.Equal(t, events.Dead, s.stateOf("a"))
	s.ask(http.MethodPost, replay, "Origin", s.server.URL)
	require.Equal(t, events.Pending, s.stateOf("a"))
}

func TestATokenIsNeededFromEverywhereOnceSet(t *testing.T) {
	s := newSite(t, &dashboard.Options{Token: token, Metrics: http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})})
	basic := func(pair string) string { return "Basic " + base64.StdEncoding.EncodeToString([]byte(pair)) }
	for authorization, want := range map[string]int{
		"Bearer " + token: http.StatusOK, basic("anyone:" + token): http.StatusOK,
		"": http.StatusUnauthorized, "Bearer": http.StatusUnauthorized, "Bearer " + token + "0": http.StatusUnauthorized, basic(token + ":"): http.StatusUnauthorized,
	} {
		for _, link := range []string{"", "metrics"} {
			status, _ := s.ask(http.MethodGet, link, "Authorization", authorization)
			require.Equal(t, want, status, authorization)
		}
	}
}

func TestWithoutATokenOnlyDirectLocalRequestsAreAnswered(t *testing.T) {
	status, _ := newSite(t, nil).ask(http.MethodGet, "", "X-Forwarded-For", "192.0.2.1")
	require.Equal(t, http.StatusForbidden, status)

	// No connection is made: the handler is given a request as from another machine.
	fromAfar := func(opts *dashboard.Options) *httptest.ResponseRecorder {
		ctx := context.WithValue(t.Context(), http.LocalAddrContextKey, &net.TCPAddr{IP: net.ParseIP("192.0.2.7"), Port: 80})
		req, answer := httptest.NewRequestWithContext(ctx, http.MethodGet, "http://192.0.2.7/", nil), httptest.NewRecorder()
		req.Header.Set("Authorization", "Bearer "+token)
		newSite(t, opts).handler.ServeHTTP(answer, req)
		return answer
	}
	require.Equal(t, http.StatusForbidden, fromAfar(nil).Code)
	require.Contains(t, fromAfar(nil).Body.String(), "needs a token")
	require.Equal(t, http.StatusOK, fromAfar(&dashboard.Options{NoAuth: true}).Code)
	answer := fromAfar(&dashboard.Options{Token: token})
	require.Equal(t, http.StatusOK, answer.Code)
	require.Contains(t, answer.Header().Get("Content-Security-Policy"), "frame-ancestors 'none'")
}

func TestOnlyAssetsAreServedAsAssets(t *testing.T) {
	s := newSite(t, nil)
	for _, name := range []string{"", "layout.html", "../guard.go"} {
		status, _ := s.ask(http.MethodGet, "?asset="+name)
		require.Equal(t, http.StatusNotFound, status)
	}
}

func TestNewNamesTheOptionThatItRejects(t *testing.T) {
	s := newSite(t, nil)
	for want, opts := range map[string]*dashboard.Options{
		"Options.Token":       {Token: "short"},
		"Token and NoAuth":    {Token: token, NoAuth: true},
		"Options.Hosts opens": {Hosts: []string{"ops.test"}},
		"Options.Hosts has":   {Token: token, Hosts: []string{"https://ops.test"}},
		"Options.Backend":     {Backend: s.backend.Scope("bot")},
	} {
		_, err := dashboard.New(s.j, opts)
		require.ErrorIs(t, err, events.ErrInvalid)
		require.ErrorContains(t, err, want)
	}
}
