# Certificates and a private key in the kernel's keyrings, which sign, verify, encrypt and vouch.
# options: X509_CERTIFICATE_PARSER PKCS8_PRIVATE_KEY_PARSER CRYPTO_RSA
# packages: keyutils openssl

use() {
	local ring trusted authority private hash
	modprobe pkcs8_key_parser
	cat >settings <<-END
		[req]
		distinguished_name = name
		x509_extensions = extensions
		[name]
		[extensions]
		subjectKeyIdentifier = hash
		authorityKeyIdentifier = keyid,issuer:always
		basicConstraints = CA:true
	END
	export OPENSSL_CONF=settings
	{
		openssl req -x509 -newkey rsa:1024 -nodes -keyout key.pem -subj /O=Test/CN=authority \
			-outform der -out authority.der
		openssl req -x509 -key key.pem -subj /CN=signed -sha512 -CA authority.der -CAkey key.pem \
			-outform der -out signed.der
		openssl req -x509 -newkey rsa:512 -nodes -keyout other.pem -subj /CN=stranger \
			-outform der -out stranger.der
		openssl pkcs8 -topk8 -nocrypt -in key.pem -outform der -out key.der
	} 2>/dev/null

	ring=$(keyctl newring "$ID" @u)
	quietly keyctl link @u @s
	authority=$(keyctl padd asymmetric '' "$ring" <authority.der)
	private=$(keyctl padd asymmetric private "$ring" <key.der)
	keyctl rdescribe "$authority" | cut -d: -f1,2
	keyctl pkey_query "$private" 0 enc=pkcs1 hash=sha256
	for hash in sha1:20 sha256:32 sha512:64; do
		printf "%0${hash#*:}d" 7 >digest
		keyctl pkey_sign "$private" 0 digest enc=pkcs1 "hash=${hash%:*}" >signature
		keyctl pkey_verify "$authority" 0 digest signature enc=pkcs1 "hash=${hash%:*}" &&
			echo "$hash is verified"
	done
	printf %064d 8 >digest
	keyctl pkey_verify "$authority" 0 digest signature enc=pkcs1 hash=sha512
	keyctl pkey_encrypt "$authority" 0 digest enc=pkcs1 >secret
	keyctl pkey_decrypt "$private" 0 secret enc=pkcs1 | cmp - digest

	# A keyring that takes only what the authority has signed.
	trusted=$(keyctl newring trusted "$ring")
	keyctl restrict_keyring "$trusted" asymmetric "key_or_keyring:$authority:chain"
	quietly keyctl padd asymmetric '' "$trusted" <signed.der
	keyctl padd asymmetric '' "$trusted" <stranger.der
	keyctl rlist "$trusted" | wc -w
	hash=$(keyctl rdescribe "$authority")
	[ "$(keyctl search "$ring" asymmetric "id:${hash: -8}")" = "$authority" ] && echo found by its ID
	keyctl search "$ring" asymmetric ex:0123
	grep -c 'asymmetri.*authority' /proc/keys | sed 's/^[1-9].*/listed/'
	keyctl clear "$ring"
	keyctl unlink "$ring" @u
}
