package dashboard

import (
	"bytes"
	"iter"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/eventjournal/eventjournal/internal/jsonx"
	"github.com/eventjournal/eventjournal/internal/misuse"
)

const (
	pageSize = 50
	maxPage  = 1 << 24
)

// pager is one page's place in a listing.
type pager struct {
	Number         int
	First, Last    int // the page's items, counted from 1
	Previous, Next string

	more bool
}

func newPager(query url.Values) (pager, error) {
	if !query.Has("page") {
		return pager{Number: 1}, nil
	}
	n, err := strconv.Atoi(query.Get("page"))
	if err != nil || n < 1 || n > maxPage {
		return pager{}, misuse.Errorf("the page must be a number from 1")
	}
	return pager{Number: n}, nil
}

// needs returns how many items it takes to fill the page and to see if another follows.
func (p *pager) needs() int { return p.Number*pageSize + 1 }

// fill returns the page's share of the items that match.
func fill[T any](p *pager, items iter.Seq2[T, error], match func(*T) bool) (page []T, err error) {
	skip, seen := (p.Number-1)*pageSize, 0
	for item, err := range items {
		if err != nil {
			return nil, err
		}
		if !match(&item) {
			continue
		}
		if seen++; seen == p.needs() {
			p.more = true
			break
		}
		if seen > skip {
			page = append(page, item)
		}
	}
	p.First, p.Last = skip+1, skip+len(page)
	return page, nil
}

// link sets the links to the pages on either side.
func (p *pager) link(query url.Values) {
	to := func(n int) string {
		q := maps.Clone(query)
		q.Del("did")
		q.Set("page", strconv.Itoa(n))
		return "?" + q.Encode()
	}
	if p.Number > 1 {
		p.Previous = to(p.Number - 1)
	}
	if p.more {
		p.Next = to(p.Number + 1)
	}
}

// search is the words that an item must all contain, in any letter case.
type search struct {
	words [][]byte
	text  []byte // reused from item to item
}

func newSearch(query string) *search {
	return &search{words: bytes.Fields([]byte(strings.ToLower(query)))}
}

func (s *search) finds(payload []byte, fields ...string) bool {
	if len(s.words) == 0 {
		return true
	}
	s.text = appendUnescaped(append(s.text[:0], payload...), payload)
	for _, field := range fields {
		s.text = append(append(s.text, ' '), field...)
	}
	text := bytes.ToLower(s.text)
	return !slices.ContainsFunc(s.words, func(word []byte) bool { return !bytes.Contains(text, word) })
}

// appendUnescaped appends the text of each string that has escapes in a valid JSON
// value. Writers differ in what they escape: Python's "\u00eb", Go's "\u0026", PHP's "\/".
func appendUnescaped(b, value []byte) []byte {
	s := jsonx.Scanner{Text: jsonx.View(value)}
	for lastEscape := bytes.LastIndexByte(value, '\\'); s.Pos < lastEscape && s.Err() == nil; {
		if value[s.Pos] != '"' {
			s.Pos++
		} else if raw := s.Value(); strings.Contains(raw, `\`) {
			text, _ := jsonx.String(raw)
			b = append(append(b, ' '), text...)
		}
	}
	return b
}
