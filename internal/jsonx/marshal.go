package jsonx

import (
	"bytes"
	"encoding/json"
)

// Marshal is [json.Marshal] without its escaping of <, > and &, for a caller's own values.
func Marshal(value any) ([]byte, error) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return bytes.TrimSuffix(text.Bytes(), []byte("\n")), err
}
