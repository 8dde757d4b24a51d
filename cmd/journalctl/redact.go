package main

import (
	"regexp"
	"strconv"
	"strings"
)

// These work on the text, because a URL with a stray "/", "#" or "%" in its
// password does not parse, and that is just when it is quoted in an error.
var (
	userinfoPassword = regexp.MustCompile(`(?s)(://[^:/]*:).*@`)
	queryPassword    = regexp.MustCompile(`(?i)([?&]\w*password=)[^&]*`)
	keywordPassword  = regexp.MustCompile(`(?i)((?:^|\s)\w*password\s*=\s*)('(?:\\.|[^'])*'|\S*)`)
)

// displayName returns a journal's path, or its URL without any password. Print
// nothing else of a journal's argument.
func displayName(journal string) string {
	name := queryPassword.ReplaceAllString(journal, "${1}xxxxx")
	name = keywordPassword.ReplaceAllString(name, "${1}xxxxx")
	if hidden := userinfoPassword.ReplaceAllString(journal, "${1}xxxxx@"); hidden != journal && !strings.Contains(name, "@") {
		return hidden[:strings.LastIndex(hidden, "@")+1] // the two overlap, so show neither
	}
	return userinfoPassword.ReplaceAllString(name, "${1}xxxxx@")
}

// hidePasswords replaces each argument that text quotes by its display name.
func hidePasswords(text string, args []string) string {
	for _, arg := range args {
		if strings.HasPrefix(arg, "--") {
			_, arg, _ = strings.Cut(arg, "=")
		}
		if name := displayName(arg); name != arg {
			text = strings.NewReplacer(strconv.Quote(arg), strconv.Quote(name), arg, name).Replace(text)
		}
	}
	return text
}
