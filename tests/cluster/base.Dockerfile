FROM scratch
COPY . /
ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt
# So that it also serves as the pause image.
CMD ["sleep", "infinity"]
