package simulator

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func call(s *Server, path, body string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	s.ServeHTTP(w, httptest.NewRequest(http.MethodPost, path, strings.NewReader(body)))
	return w
}

func send(s *Server, chat int) *httptest.ResponseRecorder {
	return call(s, "/bot1:t/sendMessage", fmt.Sprintf(`{"chat_id":"%d","text":"hi"}`, chat))
}

func TestThirtyMessagesFitInASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New("1:t")
		for chat := range PerSecond {
			require.Equal(t, http.StatusOK, send(s, chat).Code)
		}
		time.Sleep(time.Second - time.Nanosecond)
		refused := send(s, 99)
		assert.Equal(t, http.StatusTooManyRequests, refused.Code)
		assert.Contains(t, refused.Body.String(), `"parameters":{"retry_after":1}`)
		time.Sleep(time.Nanosecond)
		assert.Equal(t, http.StatusOK, send(s, 99).Code)
		assert.Equal(t, 1, s.Refused())
	})
}

func TestAChatGetsOneMessageASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New("1:t")
		for range 101 {
			send(s, 1)
			time.Sleep(100 * time.Millisecond)
		}
		assert.Len(t, s.Sent(t.Context(), 0), 12, "one at each of the seconds 0 to 10, and one ahead")
	})
}

func TestAnUpdateIsDeliveredUntilItIsConfirmed(t *testing.T) {
	s := New("1:t")
	s.Say(7, "hello")
	assert.Equal(t, http.StatusUnauthorized, call(s, "/bot1:wrong/getUpdates", `{}`).Code)
	for range 2 {
		assert.Contains(t, call(s, "/bot1:t/getUpdates", `{}`).Body.String(), "hello")
	}
	assert.JSONEq(t, `{"ok":true,"result":[]}`, call(s, "/bot1:t/getUpdates", fmt.Sprintf(`{"offset":%d}`, s.lastID+1)).Body.String())
}
