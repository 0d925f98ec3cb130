// Package tlsrecord is the record layer of TLS 1.3 (RFC 8446, section 5), for the cipher suite TLS_AES_128_GCM_SHA256.
//
// It works on the caller's buffers, which spares the two copies each way that crypto/tls makes. It also replaces its key in
// time, which crypto/tls does not. The handshake is still crypto/tls's, and every cipher and hash is the standard library's.
package tlsrecord

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"crypto/tls"
	"encoding/binary"
	"fmt"
)

const (
	// Suite is the cipher suite of these records.
	Suite = tls.TLS_AES_128_GCM_SHA256
	// SecretSize is the size of a traffic secret.
	SecretSize = sha256.Size

	// HeaderSize is the bytes at the start of a record that give its size.
	HeaderSize = 5
	// MaxContent is the most data that one record holds.
	MaxContent = 1 << 14
	// Overhead is what a record adds to its content: the header, the content's type and the tag.
	Overhead = HeaderSize + 1 + tagSize

	keySize   = 16
	nonceSize = 12
	tagSize   = 16

	// recordsPerKey is well within the 2^24.5 that section 5.5 allows AES-GCM.
	recordsPerKey = 1 << 23
)

// The types of content.
const (
	typeHandshake       = 22
	typeApplicationData = 23
)

const (
	// headerStart begins every protected record: the type of application data, and the version of TLS 1.2.
	headerStart = "\x17\x03\x03"
	// keyUpdate is the KeyUpdate message that asks for none in return (section 4.6.3).
	keyUpdate = "\x18\x00\x00\x01\x00"
)

// RecordSize returns the size of the record that has the given header, which it does not check.
func RecordSize(header []byte) int {
	return HeaderSize + int(binary.BigEndian.Uint16(header[len(headerStart):]))
}

// trafficKeys protect one direction of a connection.
type trafficKeys struct {
	secret   []byte
	aead     cipher.AEAD
	iv       [nonceSize]byte
	sequence uint64          // of the next record
	nonce    [nonceSize]byte // scratch, which would escape from the stack
}

// derive starts a key's records afresh, as in section 7.3.
func (k *trafficKeys) derive(secret []byte) error {
	key, err := expandLabel(secret, "key", keySize)
	if err != nil {
		return err
	}
	iv, err := expandLabel(secret, "iv", nonceSize)
	if err != nil {
		return err
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return fmt.Errorf("making the cipher for TLS records: %w", err)
	}
	aead, err := cipher.NewGCM(block)
	if err != nil {
		return fmt.Errorf("making the cipher for TLS records: %w", err)
	}
	*k = trafficKeys{secret: secret, aead: aead, iv: [nonceSize]byte(iv)}
	return nil
}

// update moves on to the next secret, as in section 7.2.
func (k *trafficKeys) update() error {
	next, err := expandLabel(k.secret, "traffic upd", SecretSize)
	if err != nil {
		return err
	}
	clear(k.secret)
	return k.derive(next)
}

// nextNonce uses up a sequence number, as in section 5.3.
func (k *trafficKeys) nextNonce() []byte {
	k.nonce = k.iv
	low := k.nonce[nonceSize-8:]
	binary.BigEndian.PutUint64(low, binary.BigEndian.Uint64(low)^k.sequence)
	k.sequence++
	return k.nonce[:]
}

// expandLabel is HKDF-Expand-Label with an empty context, from section 7.1.
func expandLabel(secret []byte, label string, size int) ([]byte, error) {
	label = "tls13 " + label
	info := binary.BigEndian.AppendUint16(nil, uint16(size))
	info = append(info, byte(len(label)))
	info = append(info, label...)
	info = append(info, 0)
	return hkdf.Expand(sha256.New, secret, string(info), size)
}
