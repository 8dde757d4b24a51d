package clip

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestNoCharacterIsSplit(t *testing.T) {
	for n, want := range []string{"", "a", "a", "aé", "aé", "aé", "aé€", "aé€"} {
		assert.Equal(t, want, Bytes("aé€", n), n)
	}
}
