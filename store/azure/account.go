package azure

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"strings"
)

// This file finds the account. Its errors quote no setting, since any may have a key or a token in it.

// An account is where a container is, and how to sign requests to it.
type account struct {
	url       *url.URL // its query is the SAS token
	name, key string
	// unsigned says that the lack of a key and a token is meant.
	unsigned bool
}

func findAccount(cfg Config) (account, error) {
	fromName := func(name string) (account, error) {
		return fromFields(map[string]string{
			"accountname": name, "accountkey": getenv("AZURE_STORAGE_KEY"), "sharedaccesssignature": getenv("AZURE_STORAGE_SAS_TOKEN"),
		})
	}
	for _, source := range []struct {
		name, value string
		parse       func(string) (account, error)
	}{
		{"the connection string", cfg.ConnectionString, fromConnectionString},
		{"the account URL", cfg.AccountURL, fromURL},
		{"AZURE_STORAGE_CONNECTION_STRING", getenv("AZURE_STORAGE_CONNECTION_STRING"), fromConnectionString},
		{"AZURE_STORAGE_ACCOUNT_URL", getenv("AZURE_STORAGE_ACCOUNT_URL"), fromURL},
		{"AZURE_STORAGE_ACCOUNT", getenv("AZURE_STORAGE_ACCOUNT"), fromName},
	} {
		if source.value != "" {
			a, err := source.parse(trim(source.value))
			if err != nil {
				return account{}, fmt.Errorf("%s: %w", source.name, err)
			}
			return a, nil
		}
	}
	return account{}, errors.New("no storage account is given; set AZURE_STORAGE_CONNECTION_STRING, AZURE_STORAGE_ACCOUNT_URL or AZURE_STORAGE_ACCOUNT")
}

func getenv(name string) string { return trim(os.Getenv(name)) }

// trim removes what a value keeps from the file or the JSON that it was taken from.
func trim(value string) string { return strings.Trim(value, " \t\r\n\"'\ufeff") }

// fromConnectionString takes more than the SDK does, which refuses spaces, other cases and a public endpoint.
func fromConnectionString(text string) (account, error) {
	fields := make(map[string]string)
	for field := range strings.SplitSeq(text, ";") {
		if name, value, ok := strings.Cut(field, "="); ok {
			fields[strings.ToLower(trim(name))] = trim(value)
		} else if trim(field) != "" {
			return account{}, errors.New("it must be NAME=VALUE fields with semicolons between them")
		}
	}
	a, err := fromFields(fields)
	a.unsigned = true
	return a, err
}

var isAccountName = regexp.MustCompile(`^[A-Za-z0-9]{3,24}$`).MatchString

func fromFields(fields map[string]string) (account, error) {
	endpoint, name, key := fields["blobendpoint"], fields["accountname"], fields["accountkey"]
	switch {
	case name == "" && endpoint == "":
		return account{}, errors.New("it has neither an AccountName nor a BlobEndpoint")
	case name == "" && key != "":
		return account{}, errors.New("it has an AccountKey and no AccountName")
	case endpoint == "" && !isAccountName(name):
		return account{}, errors.New("an account's name is 3 to 24 letters and digits")
	case endpoint == "":
		endpoint = cmp.Or(fields["defaultendpointsprotocol"], "https") + "://" + name + ".blob." + cmp.Or(fields["endpointsuffix"], "core.windows.net")
	}
	if token := strings.TrimPrefix(fields["sharedaccesssignature"], "?"); token != "" && key == "" {
		endpoint += "?" + token
	}
	a, err := fromURL(endpoint)
	a.name, a.key = name, key
	return a, err
}

func fromURL(text string) (account, error) {
	u, err := url.Parse(text)
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Host == "" || u.User != nil || u.Fragment != "" {
		return account{}, errors.New("the endpoint must be a URL such as https://NAME.blob.core.windows.net")
	}
	query, err := url.ParseQuery(u.RawQuery)
	if err != nil || (u.RawQuery != "" && !query.Has("sig")) {
		return account{}, errors.New("the SAS token is malformed or lacks its sig; in a shell, put it in quotes")
	}
	u.RawQuery = query.Encode()
	return account{url: u}, nil
}
